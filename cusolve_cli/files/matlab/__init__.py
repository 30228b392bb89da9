"""MATLAB's .mat files, whose versions are three different formats."""
