"""The grep job: count matching lines, most frequent first. `job.py` shows its stages.

A block is whole lines, each ended by a newline. A key is what is counted, and contains no newline.
"""
