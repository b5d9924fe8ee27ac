"""What a confirmation says about itself."""


def raises(kind):
    """The fault is an exception of this kind."""

    def mark(function):
        function.raises = kind
        return function

    return mark


def needs_gpu(function):
    function.needs_gpu = True
    return function
