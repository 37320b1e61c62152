"""Builds of llama.cpp behind one protocol, each in a supervised child process."""
