"""`paceline export`: converts a transformers checkpoint to OpenVINO IR, with optimum-intel."""
