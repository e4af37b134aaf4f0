"""The one program format (`program`), the tracer that writes it (`tracing`), and its evaluator (`evaluate`)."""
