"""Inline vector code for the transcendental functions, in f32 and f64."""
