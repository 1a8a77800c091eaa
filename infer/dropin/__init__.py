"""The classes behind `modelio.inference`, with the names and behaviour of `paddle.inference`."""
