from ..graph.support import stored as stored
