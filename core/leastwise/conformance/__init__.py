"""The conformance suite, which every plugin must pass. Its public interface is `leastwise.testing`."""
