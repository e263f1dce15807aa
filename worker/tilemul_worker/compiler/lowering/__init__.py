"""From a `Nest` to LLVM. Nothing is decided here."""
