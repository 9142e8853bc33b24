"""What is specific to a search service. Each module in `engines` and `public` describes one."""
