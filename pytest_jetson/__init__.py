"""Performance regression tests of LLMs on NVIDIA Jetsons."""
