from .support import stored as stored
