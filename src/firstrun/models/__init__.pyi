from .events.module import GallerySynchronizer as GallerySynchronizer
from .lifelog.module import ConceptDetector as ConceptDetector
from .places.module import PlaceRecognizer as PlaceRecognizer
from .plants.module import PlantClassifier as PlantClassifier
from .rooms.module import RoomObjectClassifier as RoomObjectClassifier
