"""The YAML config: its schema, and loading it with errors that say what to fix.

`load.load_config` takes these steps, in this order:

    document          reads the YAML, expands variables and notes each key's line
    paths             makes paths relative to the file
    schema            validates the data, and touches no file; `explain` words its errors
    checks            finds the mistakes that only show across sections, or on the disk
    quality_records   reads the records that `quality` and `reference` name

The schema's sections are in `base`, `server`, `remote`, `lifecycle`, `openvino` and `quality`.
"""
