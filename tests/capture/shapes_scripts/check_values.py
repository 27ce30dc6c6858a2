"""What is computed, what is invented, and what the script is told."""

import inspect
import resource
import threading

import pytest
import torch
from dryepoch.shapes import ShapesError, is_invented, remarks
from watching import Watch, weight


def next_line():
    return f"check_values.py:{inspect.currentframe().f_back.f_lineno + 1}"


def scores():
    return weight(512, 1024) @ weight(1024, 100)


def test_a_terabyte_takes_no_memory_and_shows_as_one_operator():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with Watch() as watch:
        huge = torch.ones(1 << 19, 1 << 19).t().exp()
    assert watch.names == ["ones", "t", "exp"]
    assert (huge.untyped_storage().nbytes(), huge.stride()) == (1 << 40, (1, 1 << 19))
    assert is_invented(huge) and is_invented(huge[3])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000


def test_deterministic_algorithms_fill_nothing():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    torch.use_deterministic_algorithms(True)
    torch.ones(1 << 28)
    torch.use_deterministic_algorithms(False)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000


def test_invented_values_pass_for_valid_ones():
    assert torch.distributions.Categorical(logits=scores()).sample().shape == (512,)
    assert scores()[7].tolist() == [1] * 100
    lengths = torch.full((8,), 20)
    source = weight(500, 8, 100)
    torch.nn.functional.ctc_loss(source.log_softmax(2), torch.ones(8, 20).long(), lengths * 25, lengths).backward()
    assert source.grad.shape == source.shape


def test_threads_are_in_the_mode_too():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(1 << 24, device="cuda")))
    thread.start()
    thread.join()
    assert is_invented(made[0])


def test_token_ids_and_masks_are_real():
    tokens = torch.arange(16 * 4096).view(16, 4096).cuda()
    assert tokens[tokens % 2 == 0].shape == (8 * 4096,)
    masked = torch.bernoulli(torch.full(tokens.shape, 1.0)).bool()
    assert (tokens[masked][-1].item(), is_invented(masked)) == (16 * 4096 - 1, False)
    assert torch.ones(4096, 4096, dtype=torch.bool).tril().sum().item() == 4096 * 4097 // 2


def test_a_real_mask_selects_from_invented_values():
    mask = torch.arange(512) < 30
    assert scores()[mask].shape == (30, 100)
    assert scores().masked_select(mask[:, None]).shape == (3000,)
    assert scores().repeat_interleave(mask.long() + 1, dim=0).shape == (542, 100)


def test_the_mark_spreads_until_the_values_are_overwritten():
    total = torch.zeros(())
    total += scores().mean().detach() * 3
    assert (total.item(), is_invented(total)) == (3, True)
    assert not is_invented(torch.zeros_like(total))
    assert not is_invented(total.zero_())


def test_results_of_equal_numbers_differ_in_type():
    flags = torch.ones(1 << 27, dtype=torch.bool)
    assert [(flags * number).dtype for number in (True, 1, 1.0)] == [torch.bool, torch.int64, torch.float32]


def test_out_arguments_are_resized_and_returned():
    out = torch.empty(0)
    assert torch.mm(torch.ones(2048, 8), torch.ones(8, 1024), out=out) is out
    assert out.shape == (2048, 1024) and is_invented(out)


@pytest.mark.parametrize(
    "select",
    [
        torch.nonzero,
        torch.unique,
        lambda x: x[x > 0],
        lambda x: x.masked_select(x > 0),
        lambda x: x.argmax(1).bincount(),
    ],
)
def test_a_shape_that_depends_on_invented_values_is_refused(select):
    with pytest.raises(ShapesError, match=r"check_values\.py:\d+: the shape .* --mode cpu or --mode gpu"):
        select(scores())


def test_mistakes_in_the_script_still_raise():
    with pytest.raises(RuntimeError):
        weight(512, 1024) @ weight(512, 1024)
    with pytest.raises(IndexError):
        torch.arange(4)[torch.tensor([7])]


def test_only_reads_that_may_steer_are_remarked_on():
    loss, before = scores().mean(), remarks()
    assert not torch.isnan(loss) and torch.isfinite(loss) and loss.item() == 1
    assert remarks() == before
    first = next_line()
    scores().argmax().item()
    second = next_line()
    scores().argmax(1).tolist()
    new = remarks()[len(before) :]
    assert len(new) == 2 and first in new[0] and second in new[1]


def test_hard_coded_cuda_runs_without_copies():
    assert torch.cuda.is_available()
    torch.cuda.set_device(0)
    data = torch.ones(4).pin_memory()
    assert data.cuda(non_blocking=True) is data.to("cuda:0") is data.to(0) is data.to(device=torch.device("cuda"))
    with torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        assert torch.tensor([2]).item() == 2
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator)
    assert torch.rand(3, device="cuda", generator=generator).shape == (3,)
    torch.cuda.synchronize()
    assert data.is_cuda and torch.ones(1, device=data.device).device.type == "cuda"

    start = weight(8)
    torch.utils.checkpoint.checkpoint(
        lambda x: x * torch.full((8,), 2.0, device="cuda"), start, use_reentrant=False
    ).sum().backward()
    assert start.grad.tolist() == [2] * 8


def test_what_needs_a_gpu_says_so():
    with pytest.raises(ShapesError, match=r"check_values\.py:\d+: .* --mode gpu"):
        torch.cuda.current_blas_handle()


def test_compile_runs_eagerly_and_says_so():
    model = torch.compile(torch.nn.Linear(1024, 1024).cuda(), mode="max-autotune")
    with Watch() as watch:
        model(torch.ones(8, 1024))
    assert "addmm" in watch.names
    assert any("torch.compile" in sentence for sentence in remarks())
