"""The twelve 2-D datasets of MedMNIST v2 (Yang et al., 2023), at 28x28."""

from capsnet.data.spec import DatasetSpec, Download

_URL = "https://zenodo.org/records/10519652/files/{}?download=1"
_ORGANS = (
    "bladder; femur-left; femur-right; heart; kidney-left; kidney-right; liver; lung-left; "
    "lung-right; pancreas; spleen"
)
_ASYMMETRIC_PREFIXES = ("chest", "pneumonia", "organ")  # a flip would swap left and right organs
# By prefix: the description, the MD5, and the class names.
_TABLE = {
    "path": (
        "Colon pathology, 28x28x3",
        "a8b06965200029087d5bd730944a56c1",
        "adipose; background; debris; lymphocytes; mucus; smooth muscle; normal colon mucosa; "
        "cancer-associated stroma; colorectal adenocarcinoma epithelium",
    ),
    "chest": (
        "Chest X-rays, multi-label, 28x28",
        "02c8a6516a18b556561a56cbdd36c4a8",
        "atelectasis; cardiomegaly; effusion; infiltration; mass; nodule; pneumonia; "
        "pneumothorax; consolidation; edema; emphysema; fibrosis; pleural; hernia",
    ),
    "derma": (
        "Skin lesions, 28x28x3; non-commercial use only",
        "0744692d530f8e62ec473284d019b0c7",
        "actinic keratoses and intraepithelial carcinoma; basal cell carcinoma; "
        "benign keratosis-like lesions; dermatofibroma; melanoma; melanocytic nevi; "
        "vascular lesions",
    ),
    "oct": (
        "Retinal OCT, 28x28",
        "c68d92d5b585d8d81f7112f81e2d0842",
        "choroidal neovascularization; diabetic macular edema; drusen; normal",
    ),
    "pneumonia": (
        "Pediatric chest X-rays, 28x28",
        "28209eda62fecd6e6a2d98b1501bb15f",
        "normal; pneumonia",
    ),
    "retina": (
        "Diabetic retinopathy grades, 28x28x3",
        "bd4c0672f1bba3e3a89f0e4e876791e4",
        "0; 1; 2; 3; 4",
    ),
    "breast": (
        "Breast ultrasound, 28x28",
        "750601b1f35ba3300ea97c75c52ff8f6",
        "malignant; normal or benign",
    ),
    "blood": (
        "Blood cells, 28x28x3",
        "7053d0359d879ad8a5505303e11de1dc",
        "basophil; eosinophil; erythroblast; immature granulocytes; lymphocyte; monocyte; "
        "neutrophil; platelet",
    ),
    "tissue": (
        "Kidney cortex cells, 28x28",
        "ebe78ee8b05294063de985d821c1c34b",
        "collecting duct or connecting tubule; distal convoluted tubule; "
        "glomerular endothelial cells; interstitial endothelial cells; leukocytes; podocytes; "
        "proximal tubule segments; thick ascending limb",
    ),
    "organa": ("Abdominal CT, axial, 28x28", "68e3f8846a6bd62f0c9bf841c0d9eacc", _ORGANS),
    "organc": ("Abdominal CT, coronal, 28x28", "b9ceb9546e10131b32923c5bbeaea2b1", _ORGANS),
    "organs": ("Abdominal CT, sagittal, 28x28", "9ab87b696fb54e2a387ebe992d6ed5f1", _ORGANS),
}


def _create_spec(name: str, description: str, md5: str, class_names: str) -> DatasetSpec:
    file_name = f"{name}.npz"
    return DatasetSpec(
        description,
        class_names.split("; "),
        [Download(file_name, (_URL.format(file_name),), f"md5:{md5}")],
        search_paths=[f"{{data}}/medmnist/{file_name}", f"~/.medmnist/{file_name}"],
        files=[file_name],
        splits=("train", "valid", "test"),
        defaults={} if name.startswith(_ASYMMETRIC_PREFIXES) else {"flip": True},
    )


MEDMNIST_DATASETS = {
    f"{prefix}mnist": _create_spec(f"{prefix}mnist", *entry) for prefix, entry in _TABLE.items()
}
