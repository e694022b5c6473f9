#!/usr/bin/env bash
# Trains the shipped models.
# Usage: train_shipped.sh DATA_DIRECTORY STORE MODEL [FIT_OPTION...]
# The options are passed to `endoserve-train fit`. polyp-localizer-lite is fine-tuned, so it requires
# --start-from or --weights. polyp-localizer-flips takes those of the polyp-localizer-lite in STORE.
# polyp-localizer-student is distilled from it; the shipped one also had an earlier run's weights.
# The shipped R-CNNs were fine-tuned from their version 1, with --start-from and --epochs=1.
# After a localizer or the detector, run `endoserve-train merge`. The shipped rules have
# --max-flagged 0.10, or 0.08 with the Mask R-CNN.
set -euo pipefail
data=$1 store=$2 name=$3
shift 3

kvasir="Kvasir-SEG: Jha et al., MMM 2020 (Simula). Research and education; commercial use needs written permission."
clinic="CVC-ClinicDB: Bernal et al., CMIG 43, 2015. Research and education only."
polypgen="PolypGen: Ali et al., Scientific Data 10:75, 2023. Taken as CC BY-NC-SA 4.0."
bkai="BKAI-IGH NeoPolyp: Ngoc Lan et al., arXiv 2107.05023. Terms not verified; its groups are model-labelled."
wce="WCEBleedGen: Handa et al., arXiv 2408.12466. Terms not verified; its groups are model-labelled."
polyps=("$kvasir" "$clinic" "$polypgen" "$bkai")
whole_frames=(
  "GastroVision: Jha et al., 2023 (Bærum and Karolinska). Citation requested; no license found. Its frames are model-labelled from the publisher's classes."
  "Kvasir v2 (Simula). Research and education only. Its frames are model-labelled from the publisher's classes."
  "HyperKvasir (Simula). CC BY 4.0. Its frames are model-labelled from the publisher's classes."
  "ImageNet photographs, as scenes outside the body. Non-commercial research."
)

format_trunk_credit() { echo "The trunk starts from timm's $1, trained on ImageNet."; }

labels=("$data/manifest.csv" "$data/frame-labels.csv")
case $name in
  polyp-localizer-lite)
    role=localizer options=(--model-version=3 --architecture=scene-pyramid --max-flagged=0.10)
    credits=("${polyps[@]}" "$wce" "${whole_frames[@]}" "$(format_trunk_credit efficientnet_lite0.ra_in1k)")
    ;;
  polyp-localizer-flips)
    lite=$store/polyp-localizer-lite role=localizer credits=()
    options=(--start-from "$lite" --weights "$lite/weights.safetensors" --flips --side=384 --max-flagged=0.10)
    ;;
  polyp-localizer-student)
    role=localizer options=(--teacher "$store/polyp-localizer-lite" --epochs=18 --max-flagged=0.10)
    credits=("${polyps[@]}" "$wce" "${whole_frames[@]}")
    credits+=("$(format_trunk_credit mobilenetv4_conv_small.e2400_r224_in1k)")
    ;;
  polyp-localizer-mask-rcnn)
    role=localizer options=(--model-version=2 --system=paper --side=320)
    credits=("${polyps[@]}" "${whole_frames[@]}" "$(format_trunk_credit resnet50.tv_in1k)")
    ;;
  polyp-detector-faster-rcnn)
    role=detector options=(--model-version=2 --side=320 --max-flagged=0.08)
    credits=("${polyps[@]}" "${whole_frames[@]}" "$(format_trunk_credit vgg16.tv_in1k)")
    ;;
  pathology-classifier-lite)
    role=pathology options=(--model-version=4) labels=("${labels[0]}")
    credits=("$bkai" "$(format_trunk_credit efficientnet_lite0.ra_in1k)")
    ;;
  pathology-classifier-inception)
    role=pathology options=(--model-version=2 --system=paper) labels=("${labels[0]}")
    credits=("$bkai" "$(format_trunk_credit inception_resnet_v2.tf_in1k)")
    ;;
  bleeding-segmenter-lite)
    role=bleeding options=(--model-version=3)
    credits=("$wce" "${polyps[@]}" "${whole_frames[@]:0:3}")
    ;;
  bleeding-segmenter-glcm)
    role=bleeding options=(--system=paper) labels=("${labels[0]}")
    credits=("$wce" "$polypgen")
    ;;
  *)
    echo "MODEL must be the name of a shipped model; got $name" >&2
    exit 1
    ;;
esac

# The public manifest has one polyp without a mask.
exec "$(dirname "$0")/../.venv/bin/endoserve-train" fit "$role" "${labels[@]}" "$store/$name" \
  --allow-missing-masks "${options[@]}" "${credits[@]/#/--credit=}" \
  --terms "Non-commercial research and education, as its data's terms require. For other use, retrain on your own data: see docs/training.md." \
  "$@"
