"""Simulators and backends: from a circuit, inputs and weights to expectation values."""
