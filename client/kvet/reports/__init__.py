"""Jobs for the terminal, as JUnit XML, and for GitHub Actions."""
