"""An HTTP chat service can be a target. Each turn is one request."""
