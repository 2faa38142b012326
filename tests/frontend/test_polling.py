"""`try_send`, `try_recv` and `len` of a channel."""

import numpy as np
import pytest

import vkasync as va


@va.task
async def poll(ending: int, out: va.Array[int]) -> int:
    pairs, numbers = va.Channel[tuple[int, va.Array[int]]](2), va.Channel[int](1)
    out[0] = pairs.try_send((3, out)) + pairs.try_send((4, out[1:])) + pairs.try_send((5, out))
    out[1] = len(pairs)
    while (pair := pairs.try_recv()) is not None:
        weight, array = pair
        out[2] += weight * len(array)
    nothing = numbers.try_recv()
    numbers.try_send(0)
    zero = numbers.try_recv()
    out[3] = (nothing is None) + 2 * (zero is None) + 4 * (not zero) + 8 * (zero == 0) + 16 * (nothing == 0)
    numbers.try_send(7)
    out[4] = (nothing or 10) + (numbers.try_recv() or 20)
    print(nothing, f"{zero:02}")
    if ending == 1:
        return nothing + 1
    if ending == 2:
        numbers.close()
        numbers.try_recv()
    return zero + 1


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_polling(device, capsys):
    out = np.zeros(5, np.int32)
    with va.Executor(device, 4) as ex:
        assert ex.run(poll(0, out)) == 1
        assert out.tolist() == [2, 2, 3 * 5 + 4 * 4, 1 + 4 + 8, 17]
        assert capsys.readouterr().out == "None 00\n"
        with pytest.raises(TypeError, match="is None"):
            ex.run(poll(1, out))
        with pytest.raises(va.ChannelClosed):
            ex.run(poll(2, out))
