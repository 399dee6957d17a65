"""The APIs that clients speak. Behind them there is only OpenAI's chat format. No I/O."""
