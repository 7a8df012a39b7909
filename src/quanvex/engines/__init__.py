"""Simulators: from a circuit, inputs and weights to expectation values.

Start at `choice.py`, which picks one of these engines for a layer:

    state vector     pauli.py -> program.py -> statevector.py     any qubit circuit
    polynomial       series.py -> expansions.py -> polynomial.py  a qubit circuit on every patch of an image
    density matrix   density.py                                   qubits under depolarising noise
    Gaussian         optics.py -> gaussian.py                     photonic circuits without a Kerr gate that matters
    Fock             optics.py -> fock_program.py -> fock.py      any photonic circuit

`prepared.py` wraps a qubit engine where `preparing.py` must first compute functions of the inputs or amplitudes.
`ordering.py` orders a state vector's program, and `blocking.py` cuts it into pieces that fit the cache.

Throughout, `x` is the inputs, `w` the weights, `y` the outputs, and `d_y` the gradient of the loss with respect to `y`.
An engine's *fused* form is a Numba kernel in `kernels/`. Its *plain* form is the same method in PyTorch operations.
"""
