"""The rotation of a vector into an agent's frame, for kernels."""

from leaksim.jit import kernel


@kernel
def rotate_to_frame(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    """Return the longitudinal and lateral components of the vector (`x`, `y`) in a frame with heading (`cos`, `sin`).

    Applied to the cosine and sine of another heading, it returns those of the relative heading.
    """
    return cos * x + sin * y, cos * y - sin * x
