"""Search engines that users host themselves, one module each."""
