"""SIMD arithmetic and its compilation with Numba. Nothing here depends on networks."""
