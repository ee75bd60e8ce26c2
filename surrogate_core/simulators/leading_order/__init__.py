"""The factors of a leading-order cross-section: matrix elements, parton densities, the coupling, scales and cuts."""
