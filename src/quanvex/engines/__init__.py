"""Simulators: from a compiled circuit, inputs and weights to expectation values."""
