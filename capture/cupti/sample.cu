// A plain CUDA program that prints what it did, so that a recording of it can be checked.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

constexpr int STEPS = 5;
constexpr int ELEMENTS = 1 << 22;
constexpr int THREADS = 256;
constexpr size_t BYTES = ELEMENTS * sizeof(float);

static void check(cudaError_t result) {
    if (result != cudaSuccess) {
        fprintf(stderr, "cuda_sample: %s\n", cudaGetErrorString(result));
        exit(1);
    }
}

// Long enough that the second stream really waits for the first.
__global__ void accumulate(float *sums, const float *terms, int rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = sums[i];
    for (int round = 0; round < rounds; round++)
        sum += terms[i];
    sums[i] = sum;
}

int main() {
    float *pinned, *input, *middle, *output;
    std::vector<float> pageable(ELEMENTS);
    check(cudaMallocHost(&pinned, BYTES));
    for (int i = 0; i < ELEMENTS; i++)
        pinned[i] = 1;
    check(cudaMalloc(&input, BYTES));
    check(cudaMalloc(&middle, BYTES));
    check(cudaMalloc(&output, BYTES));
    cudaStream_t first, second;
    cudaEvent_t ready;
    check(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    check(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    check(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming));

    for (int step = 0; step < STEPS; step++) {
        nvtxRangePushA("step");
        check(cudaMemcpyAsync(input, pinned, BYTES, cudaMemcpyHostToDevice, first));
        check(cudaMemsetAsync(middle, 0, BYTES, first));
        check(cudaMemsetAsync(output, 0, BYTES, second));
        accumulate<<<ELEMENTS / THREADS, THREADS, 0, first>>>(middle, input, 2048);
        accumulate<<<ELEMENTS / THREADS, THREADS, 0, first>>>(middle, input, 2048);
        check(cudaEventRecord(ready, first));
        check(cudaStreamWaitEvent(second, ready));
        accumulate<<<ELEMENTS / THREADS, THREADS, 0, second>>>(output, middle, 1024);
        check(cudaGetLastError());
        check(cudaDeviceSynchronize());
        check(cudaMemcpy(pageable.data(), output, BYTES, cudaMemcpyDeviceToHost));
        nvtxRangePop();
    }

    check(cudaFree(output));
    check(cudaFree(middle));
    check(cudaFree(input));
    check(cudaFreeHost(pinned));
    if (pageable.back() != 4096.0F * 1024) {
        fprintf(stderr, "cuda_sample: the GPU computed %g, not 4096 * 1024\n", pageable.back());
        return 1;
    }
    printf("{\"steps\": %d, \"kernels\": %d, \"copies\": %d, \"peak_bytes\": %zu}\n", STEPS, 3 * STEPS, 4 * STEPS,
           3 * BYTES);
}
