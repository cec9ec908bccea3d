"""What a client can ask of a host. A function marked `@operation` in any module here joins them."""
