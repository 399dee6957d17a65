"""Turns the URLs of a request's images and videos into pixels. It runs in the gateway."""
