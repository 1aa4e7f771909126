"""Score metrics, protocols, detection metrics and the report."""
