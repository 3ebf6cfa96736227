class SandboxError(Exception):
    """Something the person running the sandbox can put right; the message says how."""
