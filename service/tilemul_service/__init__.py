"""The HTTP front end: routes, request forms, the store and the pool of workers."""
