#!/usr/bin/env bash
# The command line, as a user meets it.
set -uo pipefail

haloconv=$PWD/tools/haloconv plugins=$PWD/tests/plugins pooling=$PWD/examples/plugin
table=$PWD/tests/bench/layers.tsv
cd "$TEST_TMPDIR" || exit
failures=0

# usage: expect 0|error PATTERN ARGUMENT...
expect() {
  local output status
  output=$("$haloconv" "${@:3}" 2>&1)
  status=$?
  if ((status > 0 && status < 128)); then status=error; fi
  if [[ $status != "$1" ]] || ! grep -Eq -e "$2" <<<"$output"; then
    printf 'FAILED: haloconv %s\nwanted %s and /%s/, got %s and:\n%s\n' "${*:3}" "$1" "$2" "$status" "$output"
    failures=$((failures + 1))
  fi
}

layer=(--input 1x8x6x10x10 --weight 8x8x3x3x3 --padding 1)
small=("${layer[@]}" --device cpu)

for command in list plan run tune check; do expect 0 '--plugin' "$command" --help; done
expect error 'SUBCOMMAND'
expect 0 'cpu_direct' list
expect 0 'int64 in_channels' list --schema haloconv.ConvProblem

expect 0 'kernel +cuda_halo' plan --input 2x32x64x64x64 --weight 32x32x3x3x3 --padding 1 --device h100
expect 0 'cuda_gather lost: estimated' plan "${layer[@]}" --device h100
expect 0 'cuda_thin declined: it takes only bf16 and fp16' plan "${layer[@]}" --device h100 --dtype fp32
expect 0 'output +fp32 1x4x4x3' plan --device cpu --input 1x4x8x6 --weight 4x4x3x3 --stride 2 --padding 0:1x0 --ceil
expect 0 'yolov8n.b1' plan --table "$table" --device h100 --format tsv

expect 0 'cpu_.* us .*FLOP/s .*e-0' run "${small[@]}"
expect 0 'kernel +cpu_winograd' plan --device cpu --input 1x64x56x56 --weight 64x64x3x3
expect 0 'kernel +cpu_direct' plan --device cpu --input 1x64x56x56 --weight 64x64x3x3 --direct-sum
expect 0 'cpu_' run "${small[@]}" --transposed --stride 2 --bias --prepack --dtype bf16 --layout channels-first
expect 0 'cpu_.*e-0' run "${small[@]}" --bias --residual --residual-scale 0.5 --activation gelu
expect 0 'cpu_' run "${small[@]}" --dtype uint8 --input-zero-point 128 --channel-scales --output-dtype int8 --output-scale 512
expect 0 'cpu_.*e-0' run "${small[@]}" --padding-mode reflect --upsample 2 --input-scales --rms-epsilon 1e-6 \
  --input-activation silu --statistics
expect 0 'cpu_' run --input 1x4x3x8x8 --weight 8x8x3x3x3 --padding 2:0x1x1 --joined-channels 4 --cached-frames 1 \
  --next-frames 2 --device cpu
expect 0 'upsamples_in_phases' plan "${layer[@]}" --device h100 --upsample 2
expect error 'padding_mode must be' run "${small[@]}" --padding-mode mirror
expect 0 'cpu_statistics' run --device cpu --operator statistics --problem-text 'shape: [2, 8, 9] input { dtype: BF16 }'
expect error 'low <= high' run "${small[@]}" --activation clamp --low 2 --high 1
expect 0 'kernel +cuda_halo' plan "${layer[@]}" --device h100 --activation relu --dtype fp32 --allow-tf32
expect 0 'cpu_.*weight_gradient' run "${small[@]}" --pass weight-gradient --bias
expect 0 'reference' run "${small[@]}" --dtype fp64
expect 0 $'name\tkernel\tus\t' run --table "$table" --filter batch1 --device cpu --format tsv
expect 0 'cpu_direct passed: 5 problems' check --device cpu --problems 5

# A saved plan runs as edited, or is refused with the rule.
expect 0 'workspace' plan "${small[@]}" --save plan.txtpb
sed -E 's/rows: [0-9]+/rows: 3/' plan.txtpb >edited.txtpb
expect 0 'rows: 3 ' run --plan edited.txtpb --format tsv
sed -E 's/rows: [0-9]+/rows: 99/' plan.txtpb >edited.txtpb
expect error 'registers.rows must be at most' run --plan edited.txtpb
sed 's/rows:/rowz:/' plan.txtpb >edited.txtpb
expect error 'line [0-9]+, column [0-9]+: .*rowz' run --plan edited.txtpb
expect error 'cannot read absent.txtpb' run --plan absent.txtpb
expect error 'excludes' run --plan plan.txtpb --dtype bf16

expect error 'give a problem' run
expect error 'requires --weight' run --input 1x8x9
expect error "--input: '1x8xnine'" run --input 1x8xnine --weight 8x8x3
expect error 'stride must be at least 1' run "${small[@]}" --stride 0
expect error 'fp32,fp16,bf16,fp64' run "${small[@]}" --dtype int3
expect error "no device kind 'tpu'" run "${layer[@]}" --device tpu
expect error 'only for .plan.' run "${layer[@]}" --device h100
expect error 'out of memory' run --device cpu --input 60000x1000x1000x1000 --weight 8x1000x1x1
expect error 'matches --filter' run --table "$table" --filter nothing

expect 0 'max_pool +example.MaxPoolProblem' list --plugin "$pooling"
pool=(--plugin "$pooling/libpooling.so" --device cpu --operator max_pool --problem "$pooling/problem.txtpb")
expect 0 'indices +int64 8x64x57x57' plan "${pool[@]}" --save pool.txtpb
expect 0 'rows_per_task' plan "${pool[@]}"
expect 0 'max_pool_cpu' run --plugin "$pooling" --plan pool.txtpb

simulated=(--plugin "$plugins/libsimulated.so" --device sim)
expect 0 'kernel +sim_conv3d' plan "${layer[@]}" "${simulated[@]}" --operator conv3d
expect 0 'sim_conv3d .*e-0' run "${layer[@]}" "${simulated[@]}"
expect 0 'sim_conv3d passed' check "${simulated[@]}" --problems 30 --multiply-adds 1e6

flat=(--device cpu --input 1x8x10x10 --weight 8x8x3x3 --padding 1)
expect 0 '^kernel +plain_c_conv2d' plan "${flat[@]}" --plugin "$plugins/libplain_c.so"
expect 0 'plain_c_conv2d passed' check --device cpu --plugin "$plugins" --kernel plain_c --problems 10
HALOCONV_PLUGIN_PATH=$plugins expect 0 'plain_c_conv2d .*e-0' run "${flat[@]}"

# Tuning. scripted.cc has the times and the faults.
scripted=(--plugin "$plugins/libscripted.so" --device scripted)
tiny=("${scripted[@]}" --input 1x2x8 --weight 2x2x3)
expect error 'rows: 4 } }: wrong result' run "${tiny[@]}" --candidates 6
expect error 'scripted_conv +50.0 us .*e-0.* rows: 6' run "${tiny[@]}" --candidates 6
expect error '2 of 6 candidates failed' run "${tiny[@]}" --candidates 6
expect 0 'scripted_conv +100.0 us +50.0 us +2.00x +6' tune "${tiny[@]}" --tuning tuned.txtpb
expect 0 $'\t100.00\t50.00\t2.000\t6\t2\tregisters' tune "${tiny[@]}" --tuning tuned.txtpb --format tsv
expect 0 'chosen by +tuning' plan "${tiny[@]}" --tuning tuned.txtpb
expect 0 'not tuned .*over the limit' plan "${tiny[@]}" --tuning tuned.txtpb --workspace-limit 1000
expect 0 '50.0 us .* tuned' run "${tiny[@]}" --tuning tuned.txtpb
expect 0 ' cpu_.* us .*x +3$' tune "${small[@]}" --tuning tuned.txtpb --candidates 3
expect 0 'max_pool_cpu .*1.00x' tune "${pool[@]}" --tuning tuned.txtpb
expect 0 'chosen by +tuning' plan "${pool[@]}" --tuning tuned.txtpb
expect 0 'chosen by +tuning' plan "${small[@]}" --tuning tuned.txtpb
expect error 'tuning is required' tune "${tiny[@]}"
expect error 'batch_invariant' tune "${tiny[@]}" --tuning tuned.txtpb --batch-invariant
expect error 'cannot write absent/tuned.txtpb' tune "${tiny[@]}" --tuning absent/tuned.txtpb
expect error 'plan.txtpb: line [0-9]+' tune "${tiny[@]}" --tuning plan.txtpb
expect error 'cannot read absent.txtpb' run "${tiny[@]}" --tuning absent.txtpb

# Four processes fill one file.
rows() { for size in "$@"; do echo "1 2 2 $size 3"; done; }
for tens in 1 2 3 4; do
  { echo n cin cout input kernel && rows "$tens"{0..9}; } >"part$tens.tsv"
  "$haloconv" tune "${scripted[@]}" --table "part$tens.tsv" --tuning joint.txtpb &>/dev/null &
done
wait
{ echo n cin cout input kernel && rows {10..50}; } >all.tsv
expect 0 'already had 40 of 41' tune "${scripted[@]}" --table all.tsv --tuning joint.txtpb --resume

# Nothing loads from the working directory unless it is named.
cp "$plugins/libplain_c.so" .
HALOCONV_PLUGIN_PATH=: expect 0 'kernel +cpu_' plan "${flat[@]}"
HALOCONV_PLUGIN_PATH=. expect error 'not an absolute path' list
expect error 'already registered' list --plugin libplain_c.so --plugin "$plugins"
expect error 'plugin plan.txtpb: cannot load it' list --plugin plan.txtpb

exit $((failures > 0))
