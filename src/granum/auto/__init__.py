"""From a table and a target to a scored model."""
