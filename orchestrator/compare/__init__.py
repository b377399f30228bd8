"""Tables from runs that were made elsewhere: `orchestrate compare`."""
