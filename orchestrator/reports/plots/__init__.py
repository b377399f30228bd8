"""The figures of a report, drawn on the Agg canvas so that no display is needed."""
