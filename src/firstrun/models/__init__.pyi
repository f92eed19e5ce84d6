from .events.custom import GallerySynchronizer as GallerySynchronizer
from .lifelog.custom import ConceptDetector as ConceptDetector
from .places.custom import PlaceRecognizer as PlaceRecognizer
from .plants.custom import ObservationClassifier as ObservationClassifier
from .plants.custom import PlantClassifier as PlantClassifier
from .rooms.custom import RoomObjectClassifier as RoomObjectClassifier
