Each device has 8 samples: 12 ms of passes on a fast GPU and 24 ms on a slow one. The ring moves 2 (3/4) 80 MB at the
NICs' 10 GB/s in 12 ms, and the update takes 2 or 4 ms. So a step takes 40 ms, and 68 ms once device 3 straggles.

  $ dryepoch run $ROOT/scenarios/examples/by_hand.json
  Step time    47 ms (mean of 4 steps, from 40 ms to 68 ms), 680.9 samples/s
  Peak memory  240 MB of 1 GB on device 0: activation 80 MB, parameter 80 MB, gradient 80 MB
  Job          4 devices, batch 32, data parallel; the trace's graph
  
  Each step      speed    compute     memory  communication      peers       host  peak memory
  devices 0-1        1      14 ms          -          12 ms      21 ms          -       240 MB
  device 2         0.5      28 ms          -          12 ms       7 ms          -       240 MB
  device 3         0.5      35 ms          -          12 ms          -          -       240 MB
  
  Device time  65.5% * (glob)

Settings change any key, with an index written either way; null removes one. With equal GPUs and no straggler a step
takes 12 + 12 + 2 ms.

  $ cp $ROOT/scenarios/examples/by_hand.json s.json
  $ dryepoch run s.json --set 'cluster.nodes[1].gpu.speed=1' --set stragglers=null | head -n 1
  Step time    26 ms, 1231 samples/s

Two microbatches of 4 halve the activations, and take the same time. One step ends before the straggler starts.

  $ dryepoch run s.json --set steps=1 --set parallel.microbatches=2 | grep . | head -n 3
  stragglers[0] holds in no step: the run has 1, from 0 ns to 40 ms. Move it, or set more "steps".
  Step time    40 ms, 800 samples/s
  Peak memory  200 MB of 1 GB on device 0: activation 40 MB, parameter 80 MB, gradient 80 MB

Not fitting is an answer, with status 3. At half the batch a step takes 12 + 12 + 4 ms, and 44 ms with the straggler.

  $ dryepoch run s.json --set cluster.nodes.1.gpu.memory=200MB
  Does not fit: out of memory on device 2: backward needs 80 MB, and 40 MB of 200 MB are free; it needs more memory, or smaller microbatches, or a memory policy such as dtr
  In memory    activation 80 MB, parameter 80 MB
  By layer     activation of layer 0 80 MB, parameter of layer 0 80 MB
  Largest      y 80 MB (activation, layer 0), w 80 MB (parameter, layer 0)
  It fits with 240 MB of memory, at 47 ms a step
    or with    a batch of 16, at 32 ms a step
    or with    the same batch in 2 microbatches, at 47 ms a step
  Job          4 devices, batch 32, data parallel; the trace's graph
  [3]

Another cluster comes from a file, which a setting can change too. Two GPUs have 16 samples each: 24 ms of passes,
80 MB at 20 GB/s, and the update.

  $ echo '{"nodes": [{"gpus": 2, "link": {"bandwidth": "10GB/s"}}]}' > pair.json
  $ dryepoch run s.json --cluster pair.json --set cluster.nodes.0.link.bandwidth=20GB/s --set stragglers=[] | head -n 1
  Step time    30 ms, 1067 samples/s

A recorded trace runs bare, on the hardware that it was recorded on. traces/README.md has its own figures.

  $ dryepoch run $ROOT/traces/resnet50.*.json.gz
  Step time    14.63 s, 2.187 samples/s
  Peak memory  2.998 GB: * (glob)
  Job          1 device, batch 32; the trace's timeline
  ...
  Device time  100% measured on CPU
  Note         The profile has no GPU work, so the CPU is its device. * (glob)
  ...

A setting inside the cluster then changes that hardware, and CPU times are owned up to first.

  $ dryepoch import $ROOT/traces/resnet50.*.json.gz -o resnet.h5 > /dev/null
  $ dryepoch run resnet.h5 --set cluster.nodes.0.gpu.speed=2 | head -n 3
  These operator times were measured on a CPU. * (glob)
  
  Step time    7.31? s, * (glob)
