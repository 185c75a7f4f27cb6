"""Keeps files in Amazon S3 and its likes, Google Cloud Storage or Azure Blob Storage."""
