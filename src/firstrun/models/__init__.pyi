from .events.model import GallerySynchronizer as GallerySynchronizer
from .lifelog.model import ConceptDetector as ConceptDetector
from .places.model import PlaceRecognizer as PlaceRecognizer
from .plants.model import PlantClassifier as PlantClassifier
from .rooms.model import RoomObjectClassifier as RoomObjectClassifier
