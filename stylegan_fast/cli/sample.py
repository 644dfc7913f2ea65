def sample() -> None:
    raise NotImplementedError
