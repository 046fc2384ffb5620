"""What has happened: storing it, saying when to learn, and drawing batches."""
