"""The journal: every result of a job, stored so that it can resume or be updated."""
