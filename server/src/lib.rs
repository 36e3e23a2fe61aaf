//! Sconce over HTTP.
