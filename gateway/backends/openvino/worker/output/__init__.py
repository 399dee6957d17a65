"""Turns generated tokens into text, and text into reasoning, answer and tool calls. It needs no OpenVINO."""
