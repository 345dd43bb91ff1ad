"""Writers for each artefact format."""
