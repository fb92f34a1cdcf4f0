"""The version of the libraries."""

VERSION = "0.2.0"
