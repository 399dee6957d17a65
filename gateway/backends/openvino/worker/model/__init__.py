"""Turns a job into what OpenVINO takes: rendered and counted prompts, generation settings and tensors."""
