"""BigQuery, which never sleeps: there is nothing to start or hold, only errors to wait out."""
