"""Bodies of the cases in tables/control.txt."""

# ruff: noqa: ARG005, B007, SIM108  (dygraph-to-static turns each spelling into different ops)

import paddle


def set_in_loop(x, n):
    for step in range(n):
        last = paddle.concat([x, x * 2], axis=1)
        x = x + 1
    return last


def set_in_branch(x, n):
    if n > 0:
        extra = x * 3
    if n > 0:
        x = x + extra
    return x


def scalar_becomes_tensor(x, n):
    total = paddle.zeros([])
    for step in range(n):
        total = total + x
    return total


def scalar_and_vector(x, n):
    best = paddle.zeros([1])
    for step in range(n):
        x = x * 1.5
        best = x.max()
    return x * best


def branch_ranks(x, n):
    if n > 0:
        scale = x.sum()
    else:
        scale = paddle.ones([1]) * 3
    return x * scale


def python_counter(x, n):
    count = 0
    while count < n:
        if count % 2 == 1:
            x = x * 2
        elif count == 2:
            x = x - 1
        count += 1
    return x


def return_in_loop(x, n):
    for step in range(n):
        x = x + 1
        if step == 2:
            return x * 10
    return x


def shrinking(x):
    while paddle.shape(x)[0] > 1:
        x = x[1:] + x[:-1]
    return x


def swap(x, y, n):
    for step in range(n):
        x, y = y, x + y
    return x, y


def ragged_appends(x, n):
    items = []
    for step in range(n):
        items.append(x[: step + 1] * 2)
    return paddle.concat(items)


def fixed_appends(x, n, axis):
    items = []
    for step in range(n):
        x = x * 0.5
        items.append(x.sum(0).reshape([1, 3]))
    return paddle.concat(items, axis), paddle.stack(items, 2), items[0], items[-1]


def appends_after_first(x, n):
    items = [x * 1]
    for step in range(n):
        items.append(items[-1] * 0.5 + 1)
    return paddle.stack(items)


def two_appends(x, n):
    items = []
    for step in range(n):
        x = x + 1
        items.append(x)
        items.append(-x)
    return paddle.stack(items)


def nested_appends(x, n):
    items = []
    for outer in range(n):
        for inner in range(outer + 1):
            x = x + 1
            items.append(x)
    return paddle.concat(items, 1)


def two_loops(x, n):
    items = []
    for step in range(n):
        x = x + 1
        items.append(x.sum(0))
    for step in range(n):
        items.append(items[step] * 2)
    return paddle.stack(items), paddle.stack(items[1:-1])


def append_in_branches(x, n):
    items = []
    if n > 0:
        items.append(x)
        items.append(x * 2)
    else:
        items.append(-x)
    return paddle.concat(items)


def pop_first(x, n):
    items = []
    for step in range(n):
        x = x + 1
        items.append(x)
    first = items.pop(0)
    return first, paddle.stack(items)


def pop_in_loop(x, n):
    items = []
    for step in range(n):
        x = x + 1
        items.append(x)
        if step % 2 == 1:
            items.pop()
    return paddle.stack(items)


def scalar_appends(x, n):
    items = []
    for step in range(n):
        x = x * 2
        items.append(x.argmax())
    return paddle.stack(items), x


def reads_last_step(x, n):
    items = []
    for step in range(n):
        if step > 0:
            x = x + items[step - 1]
        items.append(x)
    return paddle.stack(items)


def set_item_in_branch(x, n):
    out = paddle.zeros_like(x)
    for row in range(paddle.shape(x)[0]):
        if row < n:
            out[row] = x[row] * 2
    return out


def over_rows(x):
    total = paddle.zeros([3])
    for number, row in enumerate(x):
        total = total + row * number
    return total


def written(index, *items):
    """An array of the items, and then the first one doubled at `index`."""
    array = paddle.tensor.create_array(items[0].dtype)
    for n, item in enumerate(items):
        paddle.tensor.array_write(item, paddle.full([1], n, "int64"), array)
    paddle.tensor.array_write(items[0] * 2, index, array)
    return array


def counts_in_place(x, n):
    step, total = paddle.zeros([1], "int64"), paddle.zeros([1])

    def body(i, a):
        paddle.increment(total, 2.0)
        return [i + 1, a + total]

    return paddle.static.nn.while_loop(lambda i, a: i < n, body, [step, x * 1])[1], total * 1


def starts_as_number(x, n):
    total = 0
    for step in range(n):
        total = total + x.argmax(0)
    return total


def branch_with_number(x, n):
    if n > 0:
        size = paddle.shape(x)[0]
    else:
        size = 1
    return x[:size] * 2


def three_deep(x, n):
    for a in range(n):
        for b in range(a):
            if b == 1:
                continue
            while x.abs().sum() < 20 * b:
                x = paddle.concat([x, x[:1] * 2])
        x = x + 0.5
    return x
