"""From measurements in arrival order to rounds."""
