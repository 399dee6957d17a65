"""The embedded OpenVINO engine. Its batching step holds the GIL, so each checkpoint runs in a worker process.

The modules here run in the gateway and never import OpenVINO. Those in `worker` run in its child processes.
`messages` is what passes between the two.
"""
