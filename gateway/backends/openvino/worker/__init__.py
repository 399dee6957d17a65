"""What runs in the gateway's child processes: `main` serves one checkpoint, and `grammar_trial` tries grammars."""

import os

# Telemetry fires on `import openvino`, so this must come before any module of the package.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
